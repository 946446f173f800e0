# pawl in a container, for the CPU or, with two of NVIDIA's images as the bases, for GPUs too.
# docs/install.md has the commands. Both bases must be of one release of Debian or Ubuntu.
ARG BUILD_BASE=debian:bookworm-slim
ARG RUN_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /source
COPY . .
RUN make deb

FROM ${RUN_BASE}
COPY --from=build /source/build/*.deb /tmp/
RUN apt-get update && \
    apt-get install -y --no-install-recommends ca-certificates /tmp/pawl_*.deb && \
    rm -r /tmp/pawl_*.deb /var/lib/apt/lists/* && \
    useradd --uid 10001 --create-home pawl && \
    install -d -o pawl -g pawl /home/pawl/.cache
USER 10001
WORKDIR /home/pawl
VOLUME /home/pawl/.cache
EXPOSE 8000
ENTRYPOINT ["pawl"]
CMD ["help"]
