FROM sbx/code-interpreter-v1
USER root
# pip.conf names the host's index. It is only mounted, since it may hold a password.
RUN --mount=source=pip.conf,target=/run/pip.conf <<SCRIPT
set -eu
install='apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io r-cran-irkernel default-jre-headless'
$install || { apt-get update --error-on=any && $install; }
# Debian has no kernel for Java. JJava's makers publish it as a wheel.
PIP_CONFIG_FILE=/run/pip.conf /opt/venv/bin/pip install --no-cache-dir --only-binary=:all: 'jjava>=1.0a8,<2'
find /opt/venv ! -user user -exec chown --no-dereference user:user {} +
SCRIPT
USER user
