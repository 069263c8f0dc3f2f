FROM sbx/base
USER root
RUN printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d && \
    apt-get update --error-on=any && \
    apt-get install --yes --no-install-recommends docker.io && \
    rm /usr/sbin/policy-rc.d && usermod --append --groups docker dev
COPY --chmod=644 defaults.sh /etc/default/docker
USER dev
