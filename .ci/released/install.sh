# install_release COMMIT FOLDER: that release alone, for PYTHONPATH. Not for a shallow clone.
install_release() {
    mkdir -p "$2-source"
    git -C "$checkout" archive "$1" | tar -x -C "$2-source"
    pip install -q --no-deps --target "$2" "$2-source"
}

# across_releases SCRIPT FOLDER: the release in that folder writes, and this tree checks.
across_releases() {
    PYTHONPATH=$2 python "$checkout/.ci/released/$1" "$2" write
    python "$checkout/.ci/released/$1" "$checkout/src" check
}
