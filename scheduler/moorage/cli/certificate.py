"""`moorage certificate`."""

from typing import Annotated

import typer

from moorage.cli.options import Kubeconfig, refuse


def certificate(
    name: Annotated[
        str,
        typer.Argument(help="Of the ValidatingWebhookConfiguration, and of the Secret beside its Service."),
    ] = "moorage-webhook",
    kubeconfig: Kubeconfig = None,
) -> None:
    """Make the webhook's certificate, unless it has a good one. The manifests run this as a Job."""
    import anyio

    from moorage.daemon import logs
    from moorage.daemon.webhook.issuer import issue
    from moorage.framework.api import ApiError
    from moorage.kube.kubeconfig import CredentialsError

    logs.configure()
    try:
        typer.echo(anyio.run(issue, kubeconfig, name))
    except (ApiError, CredentialsError) as error:
        refuse(error)
