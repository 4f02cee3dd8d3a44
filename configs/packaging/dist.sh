#!/bin/sh
# Builds the packages of version $1, as git describes it, into the folder $2,
# with the nfpm at $3, for the processors in $ARCHES or else for all. It runs at
# the top of the repository.
set -eu
umask 022
version=$1 out=$2 nfpm=$(realpath "$3")
packaging=$PWD/configs/packaging

# dpkg and rpm both sort 1.2.0~rc1 < 1.2.0 < 1.2.0+3.gabcdef0, and want a digit first.
case $version in
v[0-9]*.* | [0-9]*.*) PACKAGE_VERSION=$(echo "${version#v}" | sed -E 's/-([0-9]+-g[0-9a-f]+|dirty)/+\1/; s/^([0-9.]+)-/\1~/') ;;
*) PACKAGE_VERSION=0.0.0+$(git rev-list --count HEAD 2>/dev/null || echo 0).$version ;;
esac
PACKAGE_VERSION=$(echo "$PACKAGE_VERSION" | tr - .)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export PACKAGE_VERSION SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

build() { make -s build VERSION="$version" BINARY="$1" TAGS="${2-}"; }
archive() (
	cd "$work"
	cp -R tree "$1"
	cp install.sh "$1"
	tar -c --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -f "out/$1.tar" "$1"
	gzip -n "out/$1.tar"
)
build "$work/outfall"
"$packaging/stage.sh" "$work/outfall" "$work/tree"
cp "$packaging"/*install.sh "$packaging"/*remove.sh "$work"

# The binary is static, so the licences of what it holds go with it.
{
	echo "Go $(go env GOROOT)"
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/outfall | sort -u
} | while read -r module folder; do
	printf '\n==== %s ====\n\n' "$module"
	find "$folder/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -print0 | sort -z | xargs -0r cat
done >"$work/tree/share/doc/outfall/third-party-licenses"

for arch in ${ARCHES:-amd64 arm64 armv7}; do
	(
		export GOOS=linux GOARCH="${arch%v7}" GOARM=7 PACKAGE_ARCH="${arch%v7}"
		[ $arch != armv7 ] || PACKAGE_ARCH=arm7
		build "$work/tree/bin/outfall"
		for format in deb rpm; do
			(cd "$work" && "$nfpm" package --config "$packaging/nfpm.yaml" --packager $format --target out >/dev/null)
		done
		archive "outfall-$PACKAGE_VERSION-linux-$arch"
		build "$work/tree/bin/outfall" slim
		archive "outfall-slim-$PACKAGE_VERSION-linux-$arch"
	)
done

(cd "$work/out" && sha256sum outfall* >SHA256SUMS)
# Packages of another version would make dist/outfall_*_arm64.deb name two.
mkdir -p "$out"
rm -f "$out"/outfall[_-]*.deb "$out"/outfall[_-]*.rpm "$out"/outfall[_-]*.tar.gz
mv "$work"/out/* "$out"
ls "$out"
