-- Whether git ignored a watched file when it was first copied. It is null until git has been asked.
ALTER TABLE file_versions ADD COLUMN ignored INTEGER;
