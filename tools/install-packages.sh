#!/bin/sh
# Installs those Debian packages of the given lists that are missing.
set -eu

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu. Install your system's versions of: $(cat "$@" | xargs)" >&2
  exit 0
fi

missing=
# shellcheck disable=SC2013 # one word to a line
for package in $(cat "$@"); do
  dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing with apt-get:$missing" >&2
sudo=
[ "$(id -u)" -eq 0 ] || sudo=sudo
$sudo apt-get update -qq
# shellcheck disable=SC2086 # a list of words
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
