import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def require_gpu(request):
    if not torch.cuda.is_available():
        (pytest.fail if request.config.getoption("--gpu") else pytest.skip)("PyTorch finds no GPU")
