# The runner, for a CPU. This file is linted, but has not been built.
#
#   docker build --file examples/docker/Dockerfile --tag edgedet .
#
# The `video` extra brings x264 and x265, which are GPL, so an image that you pass on is subject to that licence.
FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY calibration calibration
COPY devices devices
COPY recipes recipes
COPY edgedet edgedet
RUN python -m venv /opt/edgedet && /opt/edgedet/bin/pip install --no-cache-dir '.[video]'

FROM python:3.14-slim-trixie
COPY --from=build /opt/edgedet /opt/edgedet
RUN useradd --uid 10001 --create-home --home-dir /var/lib/edgedet edgedet
USER 10001
WORKDIR /var/lib/edgedet
ENV PATH=/opt/edgedet/bin:$PATH EDGEDET_CACHE=/var/lib/edgedet/cache
ENTRYPOINT ["edgedet"]
CMD ["watch", "/site/bundle", "--config", "/site/watch.yaml"]
