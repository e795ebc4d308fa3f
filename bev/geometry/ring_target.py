"""The printed target for stereo ranging."""

from bev.errors import InputError

# As shares of the outer radius; black and white in turn.
# The inner edges serve when the target fills the picture.
RING_RADII = (1.0, 0.75, 0.5, 0.25)
MARGIN = 1.3  # the white sheet reaches this many radii from the centre
_COLOURS = ("black", "white")


def target_svg(diameter: float) -> str:
    """At true size; `diameter` is in metres."""
    if not 0.005 <= diameter <= 5:
        raise InputError(f"a target's diameter is in metres, from 0.005 to 5, not {diameter:g}")
    radius = 500 * diameter  # millimetres
    side = 1000 * diameter * MARGIN
    rings = ""
    for index, share in enumerate(RING_RADII):
        colour = _COLOURS[index % 2]
        rings += f'<circle cx="{side / 2:g}" cy="{side / 2:g}" r="{radius * share:g}" '
        rings += f'fill="{colour}"/>'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{side:g}mm" height="{side:g}mm" '
        f'viewBox="0 0 {side:g} {side:g}">'
        f'<rect width="100%" height="100%" fill="white"/>{rings}</svg>\n'
    )
