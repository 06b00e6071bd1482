"""A pod's volumes, as far as they bear on where it can run."""

from msgspec import field

from moorage.model.meta import Fields


class ClaimSource(Fields):
    claim_name: str = ""


class ImageSource(Fields):
    reference: str = ""


class NumberedDisk(Fields):
    volume_id: str = field(default="", name="volumeID")


class AzureDisk(Fields):
    disk_uri: str = field(default="", name="diskURI")


class GceDisk(Fields):
    pd_name: str = ""
    read_only: bool = False


class IscsiDisk(Fields):
    iqn: str = ""
    read_only: bool = False


class RbdDisk(Fields):
    monitors: tuple[str, ...] | None = None
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class DiskSources(Fields):
    """The in-tree kinds of disk, which a pod's volume and a PersistentVolume spell alike."""

    aws_elastic_block_store: NumberedDisk | None = None
    azure_disk: AzureDisk | None = None
    cinder: NumberedDisk | None = None
    gce_persistent_disk: GceDisk | None = None
    iscsi: IscsiDisk | None = None
    portworx_volume: NumberedDisk | None = None
    rbd: RbdDisk | None = None


class Volume(DiskSources):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Fields | None = None
    image: ImageSource | None = None
