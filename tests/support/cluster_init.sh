#!/bin/bash
# The first process of the test cluster. cluster.py starts it in new namespaces, in a folder that holds its settings.
set -euo pipefail
[ $$ = 1 ] || { echo "This must be the first process of a PID namespace." >&2; exit 2; }
cgroup=$1
hostname node

# The bridge also has the address of the API's Service, so pods reach the API with no kube-proxy.
ip link set lo up
ip link add cni0 type bridge
ip address add 10.244.0.1/24 dev cni0
ip address add 10.96.0.1/32 dev cni0
ip link set cni0 up

# containerd and the kubelet write to fixed paths. This namespace lets go of the host's mounts there, and covers them.
findmnt -rno TARGET | { grep -E '^/(var/lib|run)/' || true; } | sort -r | xargs -r -n1 umount -nl
mkdir lib log etc etc-work
mount -n -t tmpfs -o mode=755 tmpfs /run
mount -n --bind lib /var/lib
mount -n --bind log /var/log
mount -n -t overlay overlay -o "lowerdir=/etc,upperdir=$PWD/etc,workdir=$PWD/etc-work" /etc
rm -f /etc/resolv.conf && touch /etc/resolv.conf

# The kubelet insists on these values, and would set them for the whole host. It gets plain files instead.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount -n --bind -o ro "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

start() {
    "$@" >"$1.log" 2>&1 &
    echo $! >"$1.pid"
}
start etcd --data-dir etcd --unsafe-no-fsync
start containerd --config containerd.toml
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.244.0.1 --secure-port 443 \
    --tls-cert-file server.pem --tls-private-key-file server.pem --token-auth-file tokens.csv \
    --kubelet-preferred-address-types InternalIP --authorization-mode Node,RBAC --feature-gates ImageVolume=true \
    --service-account-key-file signing.pem --service-account-signing-key-file signing.pem \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/24
until kubectl --kubeconfig admin.conf --cache-dir /run/kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file ca.pem \
    --service-account-private-key-file signing.pem --flex-volume-plugin-dir "$PWD/plugins" \
    --node-monitor-grace-period 30s
start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubelet.conf --config kubelet.json --node-ip 10.244.0.1 --cgroup-root "/$cgroup"
wait
