# What a page's session starts with. All that it prints goes to the file $TRANSCRIPT.
set -eo pipefail

# Moves to another machine, which here is another home with a checkout of its own.
on() {
    export HOME="$MACHINES/$1"
    [ -d "$HOME" ] || git clone --quiet "$MACHINES/desk/shop" "$HOME/shop"
    cd "$HOME/shop"
}

eventually() {
    local deadline=$((SECONDS + 90))
    until eval "$1"; do
        ((SECONDS < deadline)) || { echo "Gave up on: $1"; exit 1; }
        sleep 0.2
    done
}

shown() { eventually "grep -qF '$1' \"\$TRANSCRIPT\""; }

# What a reader would copy from the screen.
last() { grep -oP "$1" "$TRANSCRIPT" | tail -n 1; }
RUN() { last '\b[Rr]un \K[a-z0-9]{12}(?=[.,:]| of| is)'; }
ID() { last '^(Message|Request) \K[a-z0-9]{12}'; }
TICKET() { last '^tenfour:[a-z0-9]+'; }
CODE() { last 'pairing approve \K[A-Z0-9]{8}'; }

# Adds a block to a file, as settings are added to those that are there.
save() { (umask 077; mkdir -p "$(dirname "$1")"; cat >> "$1"); }

check_settings() {
    local home; home=$(mktemp -d "$MACHINES/settings.XXXX")
    cat > "$home/config.toml"
    env -i PATH="$PATH" HOME="$home" TENFOUR_HOME="$home" tenfour config validate
}
