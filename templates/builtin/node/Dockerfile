FROM sbx/base
USER root
RUN apt-get update --error-on=any && \
    apt-get install --yes --no-install-recommends nodejs npm g++ make python3
# A global install needs no sudo, and comes before Debian's on the PATH.
ENV NPM_CONFIG_PREFIX=/home/dev/.local PATH=/home/dev/.local/bin:$PATH
USER dev
