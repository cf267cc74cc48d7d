"""Starting MONAI Label's server from an installed package, where there is no apps/ct."""

from collections.abc import Sequence

from monailabel.main import Main

from ctlabel.files import write_text
from ctlabel.server.conf import Conf
from ctlabel.store.site import Site


def serve(studies: str, host: str, port: int, conf: Sequence[tuple[str, str]]) -> None:
    site = Site(studies)
    Conf.parse(dict(conf), site)
    app = site.state / "cache" / "app"  # the launcher writes its log into the app's folder
    write_text(app / "main.py", "from ctlabel.server.app import CtLabelApp\n")
    arguments = ["start_server", "--app", str(app), "--studies", site.location, "--host", host, "--port", str(port)]
    launcher = Main()
    launcher.action_start_server(
        launcher.args_parser().parse_args([*arguments, *(w for pair in conf for w in ("--conf", *pair))])
    )
