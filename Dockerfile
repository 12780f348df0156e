# flex4d for a GPU host; it also runs without a GPU. See docs/docker.md.

# The toolkit must be of the CUDA version that PyTorch's wheel is built for.
ARG CUDA=13.2.2
ARG TORCH=2.16.0
ARG TORCHVISION=0.29.2

FROM nvidia/cuda:${CUDA}-devel-ubuntu22.04 AS toolkit

# PyTorch's wheels bring the CUDA libraries, so only the stage that compiles gsplat needs the toolkit.
FROM python:3.14-slim-bookworm AS torch
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# torch.compile and Triton call the compiler at run time. Debian drops old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
ARG TORCH
ARG TORCHVISION
RUN pip install "torch==${TORCH}" "torchvision==${TORCHVISION}"

FROM torch AS kernels
COPY --from=toolkit /usr/local/cuda/ /usr/local/cuda/
ARG GSPLAT=1.5.3
ARG TORCH_CUDA_ARCH_LIST="7.5;8.0;8.6;9.0;10.0;12.0+PTX"
ARG MAX_JOBS=4
RUN pip install "ninja==1.13.*" \
    && CUDA_HOME=/usr/local/cuda pip wheel --no-build-isolation --no-deps --no-binary gsplat \
        "gsplat==${GSPLAT}" --wheel-dir /wheels

FROM torch
# The kernels load only into the PyTorch that they were compiled against, so it is held here, and they are tried.
ARG TORCH
RUN --mount=from=kernels,source=/wheels,target=/wheels --mount=target=/source \
    pip install "torch==${TORCH}" /wheels/gsplat-*.whl "/source[train,captions,plot]" \
    && python -c "import torch, gsplat.csrc" \
    && useradd --uid 1000 --home-dir /cache flex4d \
    && install -d -m 1777 /cache /data

# Under --user there is no entry in /etc/passwd, so the name and home come from here.
ENV USER=flex4d \
    HOME=/cache \
    FLEX4D_CACHE=/cache/flex4d \
    HF_HOME=/cache/huggingface \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    TRITON_CACHE_DIR=/cache/triton \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
VOLUME /cache
WORKDIR /data
# As process 1, Python would ignore SIGTERM.
STOPSIGNAL SIGINT
ENTRYPOINT ["flex4d"]
CMD ["--help"]
