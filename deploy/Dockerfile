# From the project's root: docker build -f deploy/Dockerfile -t canopyscale .
FROM python:3.11-slim

# Rasterio's wheels link to the system's Expat.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/canopyscale
RUN pip install --no-cache-dir "/opt/canopyscale[s3]"

# Compose runs the image under the host user's id, which has no name or home of its own here.
ENV HOME=/tmp USER=canopyscale NUMBA_CACHE_DIR=/var/cache/numba

# The demo compiles the kernels for this processor; another model compiles its own on first use.
# Numba reads a cache only where it may also write.
RUN canopyscale demo /tmp/demo --workers 2 \
    && find /tmp -mindepth 1 -delete \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

USER 1000:1000
WORKDIR /study
CMD ["canopyscale", "--help"]
