# Sourced in new mount, network and process namespaces. It makes a gateway of
# them: the fixed ports are free, and what is installed goes with the shell.
set -euo pipefail
ip link set lo up
layers=$(mktemp -d -p "$PWD" .layers-XXXX)
mount -t tmpfs none "$layers"
for folder in /etc /usr /var; do
	mkdir -p "$layers/upper$folder" "$layers/work$folder"
	mount -t overlay none -o "lowerdir=$folder,upperdir=$layers/upper$folder,workdir=$layers/work$folder" $folder
done
mount -t tmpfs none /run # so that no script finds the host's systemd
rm -rf /etc/outfall /var/lib/outfall /usr/bin/outfall /usr/local/bin/outfall

sudo() { env "$@"; }
# So that a refusal counts as a failure.
curl() { command curl --fail-with-body "$@"; }

# A reader types again what came before the node was ready for it.
typed() {
	echo "\$ $1"
	local limit=$((SECONDS + 60))
	until eval "$1"; do
		[ $SECONDS -lt $limit ] || exit 1
		sleep 0.5
	done
}

# It must still be running when the reader interrupts it.
interrupted() {
	echo "\$ $1"
	local code=0
	timeout -s INT 1 bash -c "$1" || code=$?
	[ $code = 124 ]
}
