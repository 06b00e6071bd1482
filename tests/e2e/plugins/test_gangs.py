import re
from pathlib import Path

import yaml

from moorage.testing import node
from moorage.testing.control_plane import wait_for
from tests.e2e.daemon.support import bound_count

PAGE = (Path(__file__).parents[3] / "docs/gpus/gangs.md").read_text()


def test_the_manuals_job_waits_whole_and_runs_whole(plane):
    plane.start_controllers("job")
    plane.start_moorage()
    plane.client.create_all([node("n0"), node("n1")])
    plane.client.create(yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]))

    def told():
        return sum("2 of 3 fit" in str(pod["status"].get("conditions")) for pod in plane.client.list("Pod"))

    wait_for(lambda: told() == 3, "every member to say why it waits")
    assert bound_count(plane) == 0
    plane.client.create(node("n2"))
    wait_for(lambda: bound_count(plane) == 3, "the whole gang to be bound")
