// Preloaded into Trainer at its best. MKL, which computes PyTorch's products in fp32, asks this before it takes its
// fastest kernels, and without them runs at half the speed on a Zen 5.
int mkl_serv_intel_cpu_true(void);

int mkl_serv_intel_cpu_true(void) {
    return 1;
}
