-- Each content of a project's settings file whose commands the user has approved with `tenfour trust`.
CREATE TABLE trusted_settings (
    file TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (file, digest)
) STRICT;
