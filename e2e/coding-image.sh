#!/usr/bin/env bash
# Prints the path of the image that packaging/coding.Dockerfile gives, and builds it if the cache lacks it.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/../packaging/lib.sh"

script=$REPO/packaging/extend-image.sh
recipe=$REPO/packaging/coding.Dockerfile
base=$(cached_image)
cached "coding-image-$(host_arch)" "$(stat --format '%n %Y' "$base") $(cat "$recipe" "$script")" "$script" "$recipe"
