import os

# Set before PyTorch loads. Tiny models gain nothing from threads, and Lockstep's workers need the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: uses the Hub or a large corpus, so only `make parity-full` runs it")
