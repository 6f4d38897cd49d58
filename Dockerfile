# The image holds one static binary and the public certificate authorities. docs/deployment.md explains how to run it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo rustc --locked --release --package tabwire --bin tabwire -- -C target-feature=+crt-static -C strip=symbols \
    && mkdir /data

FROM scratch
COPY --from=build /source/target/release/tabwire /usr/local/bin/tabwire
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /data /var/lib/tabwire
USER 65532:65532
WORKDIR /var/lib/tabwire
ENV TABWIRE_LISTEN=0.0.0.0:6001 TABWIRE_DATA_DIR=/var/lib/tabwire
EXPOSE 6001
ENTRYPOINT ["/usr/local/bin/tabwire"]
CMD ["serve"]
