#   ./dev bundle out/bundle
#   docker build --build-context bundle=out/bundle --tag tokendraw deploy/image
FROM debian:12-slim AS assembly
COPY --from=bundle / /bundle
COPY make-root.sh /
RUN /make-root.sh /bundle /image

FROM scratch
COPY --from=assembly /image /
ENV PATH=/opt/tokendraw/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some device plugins, such as GKE's, mount the driver here and leave the loader's cache alone.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["/opt/tokendraw/bin/tokendraw-server"]
CMD ["--listen=0.0.0.0:50051", "--metrics_listen=0.0.0.0:9464"]
