#!/usr/bin/env bash
# Unpacks Debian packages into build/toolchains/NAME, unless they are there already. It uses this
# machine's mirrors, but an apt state of its own, so it needs no root and installs nothing.
# Usage: debian-files.sh NAME ARCHITECTURE PACKAGE...   with all that they depend on
#        debian-files.sh NAME source PACKAGE            its upstream source
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/build/toolchains/$1
architecture=$2
shift 2
[[ $(cat "$prefix/packages" 2> /dev/null) != "$architecture $*" ]] || exit 0

echo "Unpacking into ${prefix#"$PWD"/} ($architecture): $*"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$prefix"
mkdir -p "$prefix" "$work"/{lists,archives}/partial
touch "$work/status"

# The distribution's own archive, without updates or third parties.
. /etc/os-release
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
  "Release: $VERSION_CODENAME" 'Component: main' | sed -n 1p)
components=main
[[ $ID != ubuntu ]] || components='main universe'
[[ $ID != ubuntu || $architecture != arm64 ]] || mirror=http://ports.ubuntu.com/ubuntu-ports
[[ $architecture == source ]] && kind=deb-src || kind=deb
echo "$kind [signed-by=/usr/share/keyrings/$ID-archive-keyring.gpg] $mirror $VERSION_CODENAME $components" \
  > "$work/sources.list"
options=(-qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
         -o Dir::State="$work" -o Dir::State::Status="$work/status" -o Dir::Cache="$work"
         -o APT::Sandbox::User="$(id -un)")
[[ $architecture == source ]] ||
  options+=(-o APT::Architecture="$architecture" -o APT::Architectures="$architecture")
apt-get "${options[@]}" update

if [[ $architecture == source ]]; then
  (cd "$work" && apt-get "${options[@]}" source --download-only "$1" > /dev/null)
  tar --extract --file "$work"/*.orig.tar.?z --directory "$prefix" --strip-components 1
else
  apt-get "${options[@]}" install --download-only --no-install-recommends --yes "$@"
  for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$prefix"; done
  # An absolute link would lead out of the folder.
  find "$prefix" -type l -lname '/*' | while read -r link; do
    ln --symbolic --force --no-dereference --relative "$prefix$(readlink "$link")" "$link"
  done
fi
echo "$architecture $*" > "$prefix/packages"
