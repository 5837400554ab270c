# One image for scheduler, workers and client. Build it in the repository's root:
#   docker build -f deploy/Dockerfile -t dpatch .
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY dpatch /src/dpatch
RUN pip install --no-cache-dir "/src[s3]" && rm -r /src
COPY deploy/dask.yaml /etc/dask/dask.yaml

# Any user id may run this image, and Numba needs a folder to write in.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
RUN useradd --uid 1000 dpatch
USER 1000:1000
WORKDIR /data
CMD ["dpatch", "--help"]
