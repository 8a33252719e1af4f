# Makes a child's system calls fail.
TEST_PACKAGES += strace
