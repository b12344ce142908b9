# A worker. torch's wheels bring their own CUDA, so one image serves CPUs and GPUs. Build from the repository's root.
FROM python:3.11-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 REDLOOP_HOME=/data/home HF_HOME=/data/models
WORKDIR /source
# Triton needs a C compiler, to fuse the surrogates' kernels on a GPU.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
COPY . .
RUN pip install --constraint constraints.txt '.[cluster,s3]' \
    && useradd --uid 10001 --create-home redloop \
    && install --directory --owner redloop /data /data/blobs /data/models
USER 10001
WORKDIR /data
CMD ["redloop", "worker"]
