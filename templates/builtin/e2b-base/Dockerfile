FROM sbx/base
USER root
RUN <<SCRIPT
set -eu
# The template's lists of packages serve unless they have grown old.
install='apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io python3 python3-pip python3-venv python-is-python3 nodejs'
$install || { apt-get update --error-on=any && $install; }
# Code that was written for E2B runs pip with no virtual environment.
dpkg-divert --rename --add "$(echo /usr/lib/python3.*/EXTERNALLY-MANAGED)"
usermod --login user --home /home/user --move-home dev
groupmod --new-name user dev
sed -i 's/^dev /user /; s/^Defaults:dev /Defaults:user /' /etc/sudoers.d/sbx
SCRIPT
ENV PATH=$PATH:/home/user/.local/bin
USER user
WORKDIR /home/user
