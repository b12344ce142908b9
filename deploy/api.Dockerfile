# The control plane, without torch. Of timm it reads only the list of ImageNet's classes.
# Build from the repository's root.
FROM python:3.11-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 REDLOOP_HOME=/data/home
WORKDIR /source
COPY . .
RUN python deploy/api_requirements.py > requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt \
    && pip install --no-deps --constraint constraints.txt . timm \
    && useradd --uid 10001 --create-home redloop \
    && install --directory --owner redloop /data /data/blobs
USER 10001
WORKDIR /data
EXPOSE 8000
CMD ["redloop", "serve", "--host", "0.0.0.0", "--port", "8000"]
