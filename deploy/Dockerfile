# From the top of the repository: docker build -f deploy/Dockerfile -t dvgate .

FROM rust:1.100-bookworm AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin dvgate \
    && install -D target/release/dvgate /out/dvgate \
    && mkdir /out/state

# glibc and the public certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/dvgate /usr/local/bin/dvgate
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/state /var/lib/dvgate
USER 65532:65532
WORKDIR /etc/dvgate
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/dvgate"]
CMD ["serve"]
