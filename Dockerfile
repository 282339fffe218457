# Builds from source. With --build-arg FILES=prebuilt it takes dist/tpuq and dist/ca-certificates.crt
# instead, as scripts/image does, and needs no base image.
ARG FILES=build

FROM rust:1.95-slim AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo rustc --release --locked --bin tpuq --target "$target" \
        -- -C relocation-model=static \
    && mkdir /dist \
    && cp "target/$target/release/tpuq" /etc/ssl/certs/ca-certificates.crt /dist/

FROM scratch AS prebuilt
# Docker's legacy builder runs this stage even when it is not used, and a checkout has no dist/.
# A pattern may match nothing, as long as another source exists.
COPY LICENSE dist* /dist/

FROM ${FILES} AS files

FROM scratch
COPY --from=files /dist/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=files /dist/tpuq /tpuq
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["/tpuq"]
