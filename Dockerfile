FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY scheduler scheduler
COPY plugins plugins
COPY queue queue
RUN python -m venv --without-pip /opt/moorage
RUN python -m pip --python /opt/moorage/bin/python install --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 10251
ENTRYPOINT ["/opt/moorage/bin/moorage"]
CMD ["run", "--listen=:10251"]
