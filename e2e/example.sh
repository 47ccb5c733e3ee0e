#!/usr/bin/env bash
# Prints the example of a page of the manual that holds a text, and fails if there is none.
#
#   example.sh PAGE TEXT

awk -v text="$2" '/^```/ { if (inside && index(block, text)) printf "%s", block; inside = !inside; block = ""; next } { block = block $0 "\n" }' "$1" | grep .
