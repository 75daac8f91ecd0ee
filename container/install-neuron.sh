#!/bin/sh
# Install AWS's last Neuron build of TF Serving, for inf1 or inf2.
set -euf
case "$1" in
    inf1) packages="tensorflow-model-server-neuronx=2.10.1.2.10.8.*" ;;
    inf2) packages="tensorflow-model-server-neuronx=2.10.1.2.10.2.*
                    aws-neuronx-runtime-lib=2.20.* aws-neuronx-collectives=2.20.*" ;;
    *) echo "CHIP must be inf1 or inf2, got '$1'" >&2; exit 1 ;;
esac

origin=https://apt.repos.neuron.amazonaws.com
key=/usr/share/keyrings/neuron.asc
python -c 'import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])' \
    "$origin/GPG-PUB-KEY-AMAZON-AWS-NEURON.PUB" "$key"
echo "deb [signed-by=$key] $origin focal main" >/etc/apt/sources.list.d/neuron.list
apt-get update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $packages 'aws-neuronx-tools=2.17.*'
find /var/lib/apt/lists -type f -delete
