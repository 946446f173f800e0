#!/bin/sh
# Usage: tools/packaging/man.sh PAWL
# Prints the manual page: pawl.1.in, with the commands and flags that the program's own help gives.
set -eu

pawl=$1
template=$(dirname "$0")/pawl.1.in
version=$("$pawl" --version)

# Lower-case words are a command's name, and the others its arguments.
helps=$("$pawl" help | sed -n 's/^  \([a-z][a-z]*\( [a-z][a-z]*\)\?\) .*/\1/p' |
    while read -r command; do "$pawl" help $command || exit 1; done)

# The groups of flags that several commands share are printed once, after the commands.
commands() {
    printf '%s\n' "$helps" | sed 's/\\/\\e/g; s/-/\\-/g; s/`\([^`]*\)`/\\fB\1\\fR/g' | awk '
        function add(line) { if (!is_repeated) text[part] = text[part] line "\n" }
        function plain(line) { return line ~ /^[.\047]/ ? "\\&" line : line }
        /^Usage: / { part = "COMMANDS"; is_repeated = 0; add(".SS " substr($0, 8)); next }
        /^Flags:$/ { next }
        /^(Sampling|Engine) flags.*:$/ {
            part = "COMMANDS"; is_repeated = 0
            add(".PP\nIt takes the " tolower($1) " flags too.")
            part = toupper($1) " FLAGS"; is_repeated = part in text
            if (match($0, /\(.*\)/))
                add(toupper(substr($0, RSTART + 1, 1)) substr($0, RSTART + 2, RLENGTH - 3) ".")
            next
        }
        /^  \\-\\-/ {
            match($0, /^  [^ ]+( (N|X|SIZE|VALUE)( |$))?/)
            add(".TP\n\\fB" $1 "\\fR" (RLENGTH > length($1) + 2 ? " \\fI" $2 "\\fR" : ""))
            $0 = substr($0, RLENGTH + 1)
        }
        { sub(/^ +/, ""); if ($0 != "") add(plain($0)) }
        END {
            n = split("COMMANDS,SAMPLING FLAGS,ENGINE FLAGS", parts, ",")
            for (i = 1; i <= n; i++) printf ".SH %s\n%s", parts[i], text[parts[i]]
        }'
}

sed "/^@COMMANDS@$/,\$d; s/@VERSION@/$version/" "$template"
commands
sed '1,/^@COMMANDS@$/d' "$template"
