c = get_config()  # noqa: F821 (Jupyter defines it)

# By default the browser is sent to a file in the container, which a browser on the host cannot see.
c.ServerApp.use_redirect_file = False
