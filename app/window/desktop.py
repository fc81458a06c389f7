"""The application's icon, and its entry in a Linux desktop's menu."""

import sys
from contextlib import suppress
from importlib import resources
from pathlib import Path

import platformdirs

from atrous.schema.files import replacing

ICON = Path(str(resources.files("atrous.resources")), "atrous.svg")


def install_desktop_entry() -> Path:
    """Add a menu entry for this user. It starts this installation, which may not be on the PATH."""
    data = platformdirs.user_data_path()
    icon, entry = (
        data / "icons/hicolor/scalable/apps/atrous.svg",
        data / "applications/atrous.desktop",
    )
    # The entry's rules: these four are escaped inside quotes, and then each backslash again.
    escapes = {"\\": "\\\\\\\\", **{sign: f"\\\\{sign}" for sign in '"`$'}, "%": "%%"}
    command = f'"{sys.executable.translate(str.maketrans(escapes))}" -m atrous.app'
    text = ICON.with_suffix(".desktop").read_text("utf-8").replace("Exec=atrous", f"Exec={command}")
    for path, content in ((icon, ICON.read_text("utf-8")), (entry, text)):
        with suppress(OSError):  # writing the file then says what is wrong
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as staged:
            staged.write_text(content, "utf-8")
    return entry
