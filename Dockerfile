# The image holds the binary and the Debian 12 libraries that it links to, as `cargo xtask image`'s does.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package farside
RUN mkdir -p /image/etc \
    && strip -o /image/farside target/release/farside \
    && ldd /image/farside | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory /image \
    && echo 'hosts: files dns' >/image/etc/nsswitch.conf \
    && echo 'nonroot:x:65532:65532::/:/sbin/nologin' >/image/etc/passwd

FROM scratch
COPY --from=build /image /
# On AMD's Zen 3, this C library copies a TLS record several times more slowly at some alignments.
ENV GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=1048576
USER 65532:65532
ENTRYPOINT ["/farside"]
