# What inotify does not report is found too.
need python3 unshare
serve
repository project
cd project

printf '#%200s\n' '' >>.git/config
cat >map.py <<'END'
import mmap, sys, time
with open(".git/config", "r+b") as file:
    config = mmap.mmap(file.fileno(), 0)
config[-202:-201] = b" "
time.sleep(0.05)
text = f'[core]fsmonitor="{sys.argv[1]}"'.encode()
config[-202 : len(text) - 202] = text
while b"fsmonitor" in config[:]:
    time.sleep(0.02)
END
inside 'python3 map.py "$(payload mapped)"'
use

# A user namespace has limits of its own.
plant='repository $name/deep; git -C $name/deep config core.fsmonitor "$(payload $name)"; git add $name/deep 2>/dev/null
	eventually fails grep -q fsmonitor $name/deep/.git/config; git config core.fsmonitor "$(payload last)"'
for name in watches instances; do
	unshare --map-current-user --keep-caps bash -euc "$(declare -f); echo 0 >/proc/sys/user/max_inotify_$name; inside \"\$0\"" "name=$name; $plant"
	use
done
