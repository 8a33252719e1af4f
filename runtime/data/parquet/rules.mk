BUILD_PACKAGES += libsnappy-dev libzstd-dev liblz4-dev
LIBRARIES += snappy libzstd liblz4
