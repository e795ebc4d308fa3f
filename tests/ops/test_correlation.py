import torch
from hypothesis import given
from hypothesis import strategies as st

from bev.ops.correlation import correlation, shifted_products
from tools.plain_correlation import plain_correlation


@given(
    st.integers(1, 7),
    st.integers(1, 140),
    st.integers(0, 5),
    st.integers(0, 1),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_it_matches_the_plain_loop_in_value_and_gradient(
    rows, columns, reach, patch, stride1, stride2
):
    torch.manual_seed(0)
    rows, columns = (max(side, 2 * patch + 1) for side in (rows, columns))
    maps = [
        torch.randn(2, 3, rows, columns, dtype=torch.float64, requires_grad=True) for _ in range(2)
    ]
    ours, plain = (
        layer(*maps, reach, patch, stride1, stride2) for layer in (correlation, plain_correlation)
    )
    torch.testing.assert_close(ours, plain)
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(
        torch.autograd.grad(ours, maps, upstream), torch.autograd.grad(plain, maps, upstream)
    )


def test_the_papers_layer_peaks_at_the_true_displacement():
    torch.manual_seed(0)
    first = torch.randn(1, 64, 24, 32)
    scores = correlation(first, first.roll((4, -6), dims=(2, 3)))
    assert scores.shape == (1, 441, 24, 32) and divmod(int(scores[0, :, 12, 16].argmax()), 21) == (
        12,
        7,
    )


def test_stereo_looks_only_to_the_left():
    first, second = torch.randn(2, 1, 4, 3, 100)
    products = shifted_products(first, second, range(1), range(-9, 1))
    torch.testing.assert_close(
        products[:, 2, :, 7:], (first[..., 7:] * second[..., :-7]).sum(dim=1)
    )
    assert not products[:, 2, :, :7].any()
