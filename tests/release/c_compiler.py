import os
import subprocess


def compile_c(source, output, *options):
    """Unoptimised, so that a store to a field leaves the padding beside it alone."""
    command = [os.environ.get("CC", "cc"), "-O0", "-xc", "-", "-o", output, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return output
