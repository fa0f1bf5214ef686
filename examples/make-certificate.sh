#!/bin/sh
# make-certificate.sh FOLDER DNS_NAME...
# Writes ca.crt, tls.crt and tls.key: a throwaway CA, and a certificate for servers and clients.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 FOLDER DNS_NAME..." >&2; exit 2; }
umask 077
mkdir -p "$1"
cd "$1"
shift
names=$(printf 'DNS:%s,' "$@")

issue() {
  openssl req -x509 -config /dev/null -days 365 -nodes \
    -newkey ec -pkeyopt ec_paramgen_curve:P-256 "$@"
}
trap 'rm -f ca.key' EXIT
issue -subj /CN=example-ca -keyout ca.key -out ca.crt \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
issue -subj /CN=example -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
  -addext extendedKeyUsage=serverAuth,clientAuth -addext "subjectAltName=${names%,}"
