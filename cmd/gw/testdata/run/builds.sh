# Builds work with toolchains in the home, which never change, and the second run finds its caches warm.
need make gcc python3 node npm
serve
mkdir -p ~/.local/bin ~/.nvm/versions/node/v1/bin ~/.pyenv/shims ~/opt/tool/{bin,lib} ~/elsewhere/lib/node_modules/cli
# Each installation has a program that fails if the rest of it is missing.
printf '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../%s"\n' lib/data >~/opt/tool/bin/tool
printf '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../%s"\n' data >~/elsewhere/lib/node_modules/cli/main
echo found | tee ~/opt/tool/lib/data ~/opt/tool/.env >~/elsewhere/lib/node_modules/data
chmod +x ~/opt/tool/bin/tool ~/elsewhere/lib/node_modules/cli/main
ln -s ../../elsewhere/lib/node_modules/cli/main ~/.local/bin/cli
cp "$(readlink -f "$(command -v node)")" ~/.nvm/versions/node/v1/bin/node
# pyenv's shims run a Python in its versions folder, and each new shell writes among them.
python3 -m venv --without-pip --system-site-packages ~/.pyenv/versions/3
printf '#!/bin/sh\nexec ~/.pyenv/versions/3/bin/python3 "$@"\n' >~/.pyenv/shims/python3 && chmod +x ~/.pyenv/shims/python3
export PATH=~/.pyenv/shims:~/.nvm/versions/node/v1/bin:~/opt/tool/bin:~/.local/bin:$PATH
snapshot() { (cd && find .pyenv .nvm .local/bin opt -printf '%p %s %T@\n' | cksum); }
before=$(snapshot)

exits 0 gw run bash -c 'strict; same "$(tool; cli)" "found
found"; fails test -e ~/opt/tool/.env; touch ~/.pyenv/shims/.lock; rm ~/.pyenv/shims/.lock'
same "$(cat err)" ''

echo 'int main(void) { return 0; }' >main.c
gw run make -s main
./main

mkdir dependency && echo '{"name": "dependency", "version": "1.0.0"}' >dependency/package.json && echo '{}' >package.json
tar -czf dependency.tgz --transform s/^dependency/package/ dependency
export npm_config_update_notifier=false
exits 0 gw run bash -c 'strict; same "$(command -v node)" ~/.nvm/versions/node/v1/bin/node; npm install --offline --no-audit ./dependency.tgz'
same "$(cat err)" ''
rm -r dependency.tgz node_modules
gw run npm ci --offline --no-audit >/dev/null
test -e node_modules/dependency/package.json

if python3 -m pip --version >/dev/null 2>&1; then
	python3 - <<'END'
import zipfile
with zipfile.ZipFile("small-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("small.py", "")
    wheel.writestr("small-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1\n")
    wheel.writestr("small-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("small-1.dist-info/RECORD", "")
END
	exits 0 gw run sh -c 'python3 -m pip install -q --no-index small-1-py3-none-any.whl && python3 -c "import small"'
	has err '\.pyenv/versions/3/lib/.* is at '
	fails gw run python3 -c 'import small'
fi
same "$(snapshot)" "$before"

# The test mounts the machine's Go and Rust, if it has them, where their installers would put them.
if [ -d ~/sdk/go ]; then
	export PATH=~/sdk/go/bin:$PATH
	printf 'module example\n' >go.mod && rm main.c && echo 'package example' >example.go
	exits 0 gw run go build -v .
	same "$(cat err)" example
	exits 0 gw run go build -v .
	same "$(cat err)" ''
fi
if [ -d ~/.rustup ]; then
	export PATH=~/.cargo/bin:$PATH
	mkdir -p crate/src && cd crate && echo 'fn main() {}' >src/main.rs
	printf '[package]\nname = "crate"\nversion = "1.0.0"\n' >Cargo.toml
	exits 0 gw run cargo build --offline
	fails grep ^gw: err
	exits 0 gw run cargo build --offline
	fails grep Compiling err
fi
