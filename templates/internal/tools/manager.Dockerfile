# Debian has no client for conda's channels. rattler is the conda project's own,
# and its makers publish it as a wheel. It runs only here, never in a workspace.
FROM sbx/base
USER root
# The template's lists of packages serve unless they have grown old.
RUN install='apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io python3 python3-pip-whl'; \
    $install || { apt-get update --error-on=any && $install; }
RUN --mount=target=/run/host PIP_CONFIG_FILE=/run/host/pip.conf python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" \
    install --no-cache-dir --no-compile --no-deps --only-binary=:all: --target=/opt/rattler py-rattler==0.30.0
ENV PYTHONPATH=/opt/rattler
