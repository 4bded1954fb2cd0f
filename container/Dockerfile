# From the checkout: docker build --file container/Dockerfile --tag titan .
# The devel image has the headers of CUDA, cuDNN and NCCL. It also stays as the base to run on, since kernels for
# the CPU are compiled at run time.
ARG BASE=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
FROM ${BASE}

COPY . /tmp/torchtitan_cpp
RUN TITAN_SETUP=apt /tmp/torchtitan_cpp/scripts/install.sh /opt/titan \
    && rm -rf /tmp/torchtitan_cpp /var/lib/apt/lists/* /root/.cache

ENV PATH=/opt/titan/bin:${PATH}
WORKDIR /data
CMD ["titan", "--help"]
