# The command behaves as it would without gw.
need pgrep python3
exits 1 gw run true
has err 'gw serve'
serve
exits 2 gw run
exits 2 gw run --label oops true

for run in 'gw run' 'gw run --no-confine'; do
	exits 0 $run true
	same "$(cat out err)" ''
	exits 7 $run sh -c 'exit 7'
	exits 127 $run no-such-command
	exits 126 $run "$HOME"
	echo 'echo no shebang' >plain && chmod +x plain
	same "$($run ./plain)" 'no shebang'
	same "$(echo in | $run cat)" in
	same "$($run printf %s $'\xff --ttl')" $'\xff --ttl'
	same "$($run cat <(echo substituted))" substituted
	same "$($run sh -c 'cat <&3; ls /proc/self/fd' 3<<<three)" "$(sh -c 'cat <&3; ls /proc/self/fd' 3<<<three)"
	same "$($run id -u) $($run pwd)" "$(id -u) $PWD"
	for settings in 'grep -E ^Sig(Blk|Ign) /proc/self/status' 'grep files /proc/self/limits'; do
		same "$(ulimit -Sn 512; nohup $run $settings)" "$(ulimit -Sn 512; nohup $settings)"
	done

	# Python, unlike a shell, tells death by a signal from an exit status.
	for signal in 2 3 9 11 13 15; do
		same "$(ulimit -c 0; python3 -c 'import subprocess, sys; print(subprocess.call(sys.argv[1:]))' $run sh -c "kill -$signal \$\$")" -$signal
	done

	# A core of gw run would hold the token.
	(ulimit -Sc hard; python3 -c 'import os, sys; sys.exit(os.WCOREDUMP(os.waitpid(os.spawnvp(os.P_NOWAIT, "gw", sys.argv[1:]), 0)[1]))' $run sh -c 'ulimit -c 0; kill -QUIT $$')

	# Without a terminal, the command's process group is not its caller's.
	same "$(setsid -w sh -c "$run sh -c 'kill -9 0'; echo lives" 2>/dev/null)" lives

	# A signal that the caller ignores stays ignored.
	same "$(trap '' TSTP INT; $run grep SigIgn /proc/self/status)" "$(trap '' TSTP INT; grep SigIgn /proc/self/status)"

	$run bash -c 'trap "exit 5" TERM; touch ready; sleep 100 & wait' 2>err &
	eventually rm ready
	kill $!
	exits 5 wait $!
done
same "$(gw runs list --json | grep -c '"active"')" 0
eventually none '^gw-'

# Under another namespace's /proc, the keeper would signal the wrong processes.
exits 1 unshare -Urpf gw run --no-confine touch ran
has err 'mount a /proc'

gw run --id named --label team=blue --no-confine sh -c 'test $GW_RUN_ID = named'
exits 0 gw runs show --json named
has out '"completed"'
has out unconfined
has out blue
fails gw run --id named touch ran
fails test -e ran
