"""Records for `numpy.fft`."""

from tests.rig.case import Case, complexes, floats, positive


def case(name, make, *args, **options):
    return Case(f"fft.{name}", make, call=lambda xp, a: getattr(xp.fft, name)(a, *args), ulps=8, **options)


HALVED = "it halves the length"

CASES = [
    case("fft", complexes(3)),
    case("fft", floats(2, 3), 4, 0, "ortho"),
    case("ifft", complexes(4), 2, -1, "forward"),
    case("rfft", floats(4, 3), None, 0),
    case("rfft", floats(5), None, -1, "ortho"),
    case("irfft", complexes(4)),
    case("irfft", complexes(2, 2), 5, 0, "forward"),
    case("hfft", complexes(3)),
    case("ihfft", floats(4)),
    *(case(name, complexes(2, 2)) for name in ("fft2", "ifft2", "irfft2")),
    case("rfft2", floats(3, 2)),
    case("fftn", floats(2, 2), (3, -1), (1, 0)),
    case("ifftn", floats(2, 1, 3)),
    case("rfftn", floats(2, 2), (3, 3), (1, 0), "ortho"),
    case("irfftn", complexes(2, 2), None, (1, 0)),
    case("fftshift", floats(3, 4), (0, 1), fixed_sizes=HALVED),
    case("ifftshift", floats(3, 2), 0, fixed_sizes=HALVED),
    Case("fft.fftfreq", positive(), call=lambda xp, d: xp.fft.fftfreq(5, d), ulps=2, dispatches=False),
    Case("fft.rfftfreq", positive(), call=lambda xp, d: xp.fft.rfftfreq(4, d), ulps=2, dispatches=False),
]
