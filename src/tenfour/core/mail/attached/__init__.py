"""The files and code that messages carry.

`attachments` lists the files of each message, and `attachment_files` keeps their bytes. `shared_code` records
the git bundles among them. A launched worker gets `readable_copies`.
"""
