FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --workspace \
    && install -D --strip -t /out target/release/guichet target/release/guichet-operator

FROM gcr.io/distroless/cc-debian13
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE /usr/share/doc/guichet/
# By number, so that the kubelet can tell that it is not root. Any other id works too.
USER 65532:65532
ENTRYPOINT ["guichet"]
