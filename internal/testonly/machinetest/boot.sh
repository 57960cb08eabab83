# Process 1 of a machine: boot NAME ADDRESS CGROUP, in its folder. It prints a line when it is up, and ends with its input.
set -euo pipefail
name=$1 address=$2 cgroup=$3

mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
for folder in lib log; do mkdir "$folder" && mount --bind "$folder" "/var/$folder"; done
cover() { printf '%b\n' "$2" >"cover.${1##*/}" && mount --bind "cover.${1##*/}" "$1"; }
cover /etc/hosts "127.0.0.1 localhost\n$address $name"
cover /etc/resolv.conf 'nameserver 127.0.0.1'
# A kubelet insists on these, and they are the real machine's.
cover /proc/sys/vm/overcommit_memory 1
cover /proc/sys/kernel/panic 10
cover /proc/sys/kernel/panic_on_oops 1
mount --make-rshared /
hostname "$name"

ip link set lo up
ip link add lan up type bridge
ip address add "$address/24" dev lan
# The bridge stands for a plain interface, through which a packet can leave as it came. The setting is the namespace's own.
[[ ! -e /proc/sys/net/bridge ]] || echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables

if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
  mkdir "/sys/fs/cgroup$cgroup"
else
  for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy$cgroup"; done
  for file in cpus mems; do cat "/sys/fs/cgroup/cpuset/cpuset.$file" >"/sys/fs/cgroup/cpuset$cgroup/cpuset.$file"; done
fi

mkdir cni
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it creates /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost:5000/busybox:1"
restrict_oom_score_adj = true # lowering a score takes a capability that root in a container can lack
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
registry.mirrors."127.0.0.1:5000".endpoint = ["http://localhost:5000/mirror", "http://127.0.0.1:5000"]
END
containerd --config containerd.toml &>containerd.log </dev/null &
echo $! >containerd.pid
for ((tries = 0; ; tries++)); do
  grep -qs 'successfully booted' containerd.log && break
  ((tries < 600)) && kill -0 $!
  sleep 0.05
done

echo up
while read -r; do :; done
