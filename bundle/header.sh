#!/bin/sh
# Tenfour @VERSION@ for Linux on @MACHINE@, with a Python of its own. An archive follows this script.
#
# Each build is unpacked once, and the link `current` points to the newest. What `tenfour setup` records goes
# through that link, so it outlasts an upgrade. Nothing is exported, and the variables outside the
# subshell have a prefix, because the user's commands inherit this environment.

tenfour_build='@BUILD@'
case ${XDG_DATA_HOME-} in
/*) tenfour_folder=$XDG_DATA_HOME/tenfour-bundle ;;
*) tenfour_folder=${HOME:?Set it to a folder of yours}/.local/share/tenfour-bundle ;;
esac

say() { printf '%s\n' "$@" >&2; }
fail() { say "tenfour: $*"; exit 1; }
archive() { tail -n +@ARCHIVE_LINE@ <"$0"; }
is_newer() { [ "$1" != "$2" ] && [ "$(printf '%s\n' "$1" "$2" | sort -V | tail -n 1)" = "$1" ]; }

read_current() {
    tenfour_current=
    if [ -x "$tenfour_folder/current/bin/python3" ] && [ -f "$tenfour_folder/current/build" ]; then
        read -r tenfour_current <"$tenfour_folder/current/build"
    fi
}

check_system() {
    for program in flock gzip sha256sum tar; do
        command -v "$program" >/dev/null || fail "Unpacking needs $program. Install it, and run this again."
    done
    glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null)
    if [ "$(uname -sm)" != 'Linux @MACHINE@' ] || is_newer 'glibc @GLIBC@' "${glibc:-glibc 0}"; then
        fail "This file needs Linux on @MACHINE@, with glibc @GLIBC@ or later. Install Tenfour with pipx instead."
    fi
}

cannot_unpack() {
    rm -rf "$tenfour_folder/partial"
    fail "Could not unpack into $tenfour_folder ($(printf '%s\n' "$1" | head -n 1))." \
        "It needs @MEGABYTES@ MB on a disk that you can write to and run programs from." \
        "Make room there, or set XDG_DATA_HOME to another folder, and run this again."
}

# The link moves last, so a start that is killed leaves the earlier build in use.
unpack() {
    cd "$tenfour_folder" &&
        rm -rf partial "./$tenfour_build" &&
        mkdir partial &&
        tar -xzf - -C partial --no-same-owner &&
        partial/bin/python3 -I -c '' </dev/null &&
        mv partial "$tenfour_build" &&
        ln -sfn "$tenfour_build" next &&
        sync -f . &&
        mv -T next current
}

remove_earlier_builds() {
    for folder in "$tenfour_folder"/[0-9]*; do
        [ "$folder" = "$tenfour_folder/$tenfour_build" ] || rm -rf "$folder"
    done
}

# Agents are told to run `tenfour`, whatever this file is called.
add_command() {
    script=$HOME/.local/bin/tenfour
    if ! command -v tenfour >/dev/null && [ ! -e "$script" ]; then
        python=$(printf '%s\n' "$tenfour_folder/current/bin/python3" | sed "s/'/'\\\\''/g")
        mkdir -p "${script%/*}" &&
            printf '#!/bin/sh\nexec %s -E -P -m tenfour "$@"\n' "'$python'" >"$script.new" &&
            chmod +x "$script.new" &&
            mv "$script.new" "$script" &&
            say "Added the command $script."
    fi
    if ! found=$(command -v tenfour); then
        say "Add ${script%/*} to your PATH, so that you and your agents can run \`tenfour\`."
    elif ! grep -qs tenfour-bundle "$found"; then
        say "$found is another installation of Tenfour. Uninstall it, and copy this file there."
    fi
}

install_once() (
    check_system
    [ "$(archive | sha256sum)" = '@SHA256@  -' ] || fail "$0 is incomplete or damaged. Download it again."
    problem=$({ umask 077 && mkdir -p "$tenfour_folder" && touch "$tenfour_folder/lock"; } 2>&1) ||
        cannot_unpack "$problem"
    exec 9>"$tenfour_folder/lock"
    flock 9 || cannot_unpack "it cannot be locked"
    read_current # Another start may have held the lock.
    is_newer "$tenfour_build" "$tenfour_current" || exit 0

    say "Unpacking Tenfour @VERSION@ into $tenfour_folder. This is done once."
    problem=$(archive | unpack 2>&1) || cannot_unpack "$problem"
    add_command
    remove_earlier_builds
    if [ -n "$tenfour_current" ]; then
        say "It replaces $tenfour_current. Run \`tenfour stop\` and \`tenfour setup\`, and restart your agents."
    fi
)

if [ -e "$tenfour_folder" ] && [ ! -O "$tenfour_folder" ]; then
    fail "$tenfour_folder belongs to another user. Set XDG_DATA_HOME to a folder of yours."
fi
read_current
if is_newer "$tenfour_build" "$tenfour_current"; then
    install_once || exit
elif [ "$tenfour_build" != "$tenfour_current" ]; then
    # The newer one may have upgraded the store, which this one would then refuse.
    say "$0 is older than Tenfour $tenfour_current, which runs in its place." \
        "Replace it with the newer file. To go back instead, delete $tenfour_folder."
fi
exec "$tenfour_folder/current/bin/python3" -E -P -m tenfour "$@"
