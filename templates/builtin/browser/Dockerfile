FROM sbx/base
USER root
RUN apt-get update --error-on=any && \
    apt-get install --yes --no-install-recommends chromium fonts-liberation fonts-noto-color-emoji
COPY --chmod=755 chromium.sh /etc/init.d/chromium
USER dev
