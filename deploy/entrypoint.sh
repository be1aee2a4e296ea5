#!/bin/sh
# The image's entry point.
#   make-keys     store the keys that are given, and make those that are missing
#   show-keys     print them
#   publish DIR   build $CATALOG_FILE into DIR if it has changed; with no file, a demo catalog if DIR has none
#   anything else runs with the stored keys in its environment
set -eu
keys=${KEYS_DIR:-/keys}

fail() {
  echo "evenrank: $1" >&2
  exit 1
}

store_key() { # file name, mode, the given key
  key=$3
  if [ -z "$key" ]; then
    [ -s "$keys/$1" ] && return
    key=$(python -c 'import secrets; print(secrets.token_urlsafe(32))')
  fi
  (umask 077 && printf %s "$key" > "$keys/$1.new")
  chmod "$2" "$keys/$1.new"
  mv "$keys/$1.new" "$keys/$1"
}

publish() {
  record=$1/source.sha256
  if [ -n "${CATALOG_FILE:-}" ]; then
    [ -f "$CATALOG_FILE" ] || fail "there is no file $CATALOG_FILE in CATALOG_DIR; set that to its folder, as in ./shop"
    checksum=$({ echo "${BUILD_FLAGS:-}"; cat "$CATALOG_FILE"; find . -maxdepth 1 -name '*.npy' -exec cat {} +; } | sha256sum)
    # Building the same input again would undo a rollback.
    if grep -qsxF "$checksum" "$record"; then
      echo "$CATALOG_FILE has not changed since it was built."
      return
    fi
    # shellcheck disable=SC2086 # the flags are several words
    evenrank build "$CATALOG_FILE" --data "$1" ${BUILD_FLAGS:-}
    echo "$checksum" > "$record"
  elif [ -f "$record" ] || [ -f "$1/published.json" ]; then
    echo "No CATALOG_FILE is set, so the published catalog stays."
  elif [ -n "$(ls -A)" ]; then
    fail "CATALOG_DIR is mounted; set CATALOG_FILE to the name of the catalog in it"
  else
    echo "No CATALOG_FILE is set, so this is a synthetic demo catalog."
    demo=$(mktemp -d)
    evenrank generate --items 5000 --out "$demo/demo.parquet"
    evenrank build "$demo/demo.parquet" --data "$1"
    rm -r "$demo"
    echo demo > "$record"
  fi
}

case $1 in
  make-keys)
    store_key read 644 "${EVENRANK_READ_KEY:-}" # Prometheus reads this one, as another user
    store_key admin 600 "${EVENRANK_ADMIN_KEY:-}"
    echo "The keys are ready. To read them: docker compose run --rm keys show-keys"
    ;;
  show-keys)
    read_key=$(cat "$keys/read") admin_key=$(cat "$keys/admin")
    printf 'EVENRANK_READ_KEY=%s\nEVENRANK_ADMIN_KEY=%s\n' "$read_key" "$admin_key"
    ;;
  publish)
    publish "$2"
    ;;
  *)
    [ -f "$keys/read" ] && : "${EVENRANK_READ_KEY:=$(cat "$keys/read")}"
    [ -f "$keys/admin" ] && : "${EVENRANK_ADMIN_KEY:=$(cat "$keys/admin")}"
    export EVENRANK_READ_KEY EVENRANK_ADMIN_KEY
    exec "$@"
    ;;
esac
